"""The Lightning module, its data module and callbacks."""
