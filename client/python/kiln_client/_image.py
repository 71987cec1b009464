"""The methods that take images, which both clients share."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, Unpack, cast, overload

from ._image_inputs import Image, ImageInputs, is_lone
from ._results import Finish, as_list, as_rows, read_labels, read_vectors
from ._task_call import TaskCall, TaskCaller, TaskOptions, make_header, refuse_unknown
from ._text import Scores

Images = Image | Iterable[Image]


class ClassifyImagesOptions(TaskOptions, total=False):
    top_k: int | None
    scores: Scores | None


# What the methods return: plain, or to be awaited. A "Many" is for a sequence of images.
Vectors = TypeVar("Vectors", covariant=True)
Labels = TypeVar("Labels", covariant=True)
ManyLabels = TypeVar("ManyLabels", covariant=True)


class ImageCaller(TaskCaller, Generic[Vectors, Labels, ManyLabels]):
    """Each method takes an image, or any number of them, which one version of the model answers."""

    def _images(
        self,
        method: str,
        images: Images,
        fields: dict[str, Any],
        options: TaskOptions,
        read: Callable[[Any, int], Iterable[Any]],
        finish: Finish,
    ) -> object:
        refuse_unknown(f"{method.lower()}_images", options, TaskOptions.__optional_keys__)
        header = make_header(f"{method}ImagesRequest", fields, options)
        inputs = ImageInputs(images)
        return self._run_task(TaskCall("Image", method, header, inputs, read, finish, options))

    def embed_images(
        self,
        model: str,
        images: Images,
        *,
        dimensions: int | None = None,
        normalize: bool = False,
        **options: Unpack[TaskOptions],
    ) -> Vectors:
        """An array with a row for each image, or the vector of a lone one.

        An image is a JPEG or PNG file, as its bytes, its path or an open binary file; or a Pillow
        image of any format. The server decodes it, and prepares it as the model's library does.

        dimensions, normalize: As in embed().
        version, progress, id, traceparent, timeout, wait_for_ready: As in embed().
        """
        fields = {"model": model, "dimensions": dimensions, "normalize": normalize}
        finish = as_rows(is_lone(images), dimensions)
        return cast(Vectors, self._images("Embed", images, fields, options, read_vectors, finish))

    @overload
    def classify_images(
        self, model: str, images: Image, **options: Unpack[ClassifyImagesOptions]
    ) -> Labels: ...

    @overload
    def classify_images(
        self, model: str, images: Iterable[Image], **options: Unpack[ClassifyImagesOptions]
    ) -> ManyLabels: ...

    def classify_images(
        self,
        model: str,
        images: Images,
        *,
        top_k: int | None = None,
        scores: Scores | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """The labels of each image, or of a lone one, the best first.

        top_k: Returns only the best labels. Default: all.
        scores: The logits, or numbers from 0 to 1. Default: as the model's own library gives.

        The images and the other options are those of embed_images().
        """
        fields = {"model": model, "top_k": top_k, "scores": scores}
        finish = as_list(is_lone(images))
        return self._images("Classify", images, fields, options, read_labels, finish)
