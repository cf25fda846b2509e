"""Actors, handlers, jobs and stencils."""
