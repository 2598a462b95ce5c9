"""What each runtime refuses or gets wrong, as data."""
