"""Files for other programs: images, videos, meshes and grids."""
