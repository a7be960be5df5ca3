"""Results as tidy tables, which are the data of the charts and CSV exports."""
