"""The pricing game for human players. This package does not depend on Streamlit."""
