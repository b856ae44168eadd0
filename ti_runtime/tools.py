"""`ti.tools`: images, videos, and files of meshes and grids."""

from ti_runtime.lang import paths
from ti_runtime.media.grids import write_vtk
from ti_runtime.media.images import imread, imresize, imwrite
from ti_runtime.media.ply import PLYWriter
from ti_runtime.media.video import VideoManager
from ti_runtime.ui.gui import imshow

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk"]

paths.offer_within(__name__)
