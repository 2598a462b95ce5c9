"""Mathematics that several rules share. Nothing here declares a rule."""
