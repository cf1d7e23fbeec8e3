"""The sampling distribution of a predicted probability (Egmont-Petersen, Feelders and Baesens 2005)."""
