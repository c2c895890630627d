"""The data of one fit: opened, surveyed, and ready to answer a solver's questions."""
