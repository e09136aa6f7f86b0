"""Showing results: terminal, HTML, tables and figures. Users' text stays text in all of them."""
