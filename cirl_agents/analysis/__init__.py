"""What the data can tell about a reward, and where it can be used."""
