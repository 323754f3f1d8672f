"""The shape of data at each border: the project file, topic records, keys, tables and masked secrets."""
