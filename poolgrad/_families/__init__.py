"""One folder for each family of operations: its functions, modules, ops and sample calls."""
