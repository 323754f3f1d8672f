"""Stores and acts: event tables, claims, the outbox and the runner."""
