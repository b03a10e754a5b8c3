"""Abuse under a memory cap. Each case must leave its nodes alive and serving, with no confirmed message lost."""
