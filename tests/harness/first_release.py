"""A database as the first release left it."""

from unittest.mock import patch

from rflow.clients import postgres

MIGRATIONS = 8


async def migrate_as_first_release(bench, folder, migrations=MIGRATIONS):
    """Entering the bench afterwards upgrades its database."""
    for path in sorted(postgres.MIGRATIONS.iterdir())[:migrations]:
        (folder / path.name).write_bytes(path.read_bytes())
    with patch.object(postgres, "MIGRATIONS", folder):
        await bench.database.migrate(bench.name)
