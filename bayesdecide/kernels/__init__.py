"""Compiled loops and SIMD helpers that several layers share."""
