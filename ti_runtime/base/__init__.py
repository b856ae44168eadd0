"""What every layer uses: errors, primitive types and the options of the compiler."""
