"""Rows and changes as documents for people: Markdown, a web page and a workbook."""
