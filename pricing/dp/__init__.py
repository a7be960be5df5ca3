"""Dynamic programming: exact backward induction, state-space discretization and decomposition by typology."""
