"""The commands: their arguments, help texts and error messages."""
