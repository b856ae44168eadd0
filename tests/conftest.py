import os

# In every test, and in every process that one starts, the IR is checked after each pass.
os.environ.setdefault("TI_VERIFY_PASSES", "all")
