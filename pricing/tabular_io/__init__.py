"""Reading and writing of CSV, TSV and Excel tables."""
