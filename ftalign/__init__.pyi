from .aligner import Aligner as Aligner
from .aligner import load as load
from .crops.cutting import crop as crop
from .crops.pasting import paste as paste
from .data.dataset import Dataset as Dataset
from .data.reading import read_dataset as read_dataset
from .drawing import draw as draw
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.report import Report as Report
from .faces import Faces as Faces
from .io.images import read_picture as read_picture
from .io.model_file import ModelFileError as ModelFileError
from .io.picture_files import PictureError as PictureError
from .shapes.layout import Layout as Layout
from .tracking.tracker import Tracker as Tracker
from .training.config import HybridConfig as HybridConfig
from .training.hierarchy_config import HierarchyConfig as HierarchyConfig
from .training.parts_config import PartsConfig as PartsConfig
from .training.train import cross_validate as cross_validate
from .training.train import train as train

__version__: str
