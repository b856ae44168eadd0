"""The devices: each compiles a source, holds memory and runs builds."""
