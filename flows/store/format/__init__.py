"""What a store holds, as frozen records and as bytes. Nothing here reads or writes a file."""
