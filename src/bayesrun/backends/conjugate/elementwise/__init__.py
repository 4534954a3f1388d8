"""Variables whose elements are independent given the rest, as those of Beta, Gamma and their kin are."""
