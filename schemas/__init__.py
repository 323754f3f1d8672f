"""The project file, records, keys, ABIs and expressions."""
