"""The objects that users hold: documentation and short delegations."""
