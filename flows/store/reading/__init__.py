"""Reading what a store has committed. It takes no lock, and is safe while a run is writing."""
