"""Tables, plots and the report. Each plot computes what only it shows."""
