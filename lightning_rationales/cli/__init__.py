"""The `lr-cli` commands: parse, call, print."""
