"""One module per command. `pricing.cli` imports only the invoked one, so that `--help` is fast."""
