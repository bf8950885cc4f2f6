"""The subcommands of the latentbn command."""
