"""What becomes of the figures: files, tables, the chart and the page."""
