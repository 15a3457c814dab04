"""Processes, start-up and draining, and the HTTP/1.1 connections through which a worker serves the app."""
