"""Refits every shipped constant, and scores the result on points left out of the fit."""
