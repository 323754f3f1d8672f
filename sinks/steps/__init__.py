"""What each kind of step does. `progress`, `inputs`, `urls` and `rehearsal` are pure and quick to import."""
