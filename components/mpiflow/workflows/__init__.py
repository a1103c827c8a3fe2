"""Work that is built on the client and spans several runs or pipeline steps."""
