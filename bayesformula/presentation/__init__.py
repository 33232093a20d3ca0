"""Tables, plots and the report. Nothing here computes statistics."""
