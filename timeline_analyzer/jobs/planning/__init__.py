"""Turns a command into a plan, before anything is started."""
