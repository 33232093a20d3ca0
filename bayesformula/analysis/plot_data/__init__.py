"""The statistics that the plots draw."""
