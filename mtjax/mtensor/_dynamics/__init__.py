"""Learned dynamical systems."""
