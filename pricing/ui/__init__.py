"""The Streamlit components of the pages."""
