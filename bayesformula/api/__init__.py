"""The entry points: arguments checked and wired together."""
