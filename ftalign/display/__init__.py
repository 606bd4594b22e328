"""Text and HTML for people: descriptions, notebook views and the report's page."""
