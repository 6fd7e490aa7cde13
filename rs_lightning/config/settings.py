"""A run's typed config, with the checks that need neither torch nor the data. docs/config.md explains each setting."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from rs_lightning.config.fields import Flag, Number, Settings, Trait, wanted, whole
from rs_lightning.config.targets import locate, parameters
from rs_lightning.errors import InputError

_COSMETIC, _SAME_ROWS = Trait.COSMETIC, Trait.SAME_ROWS
_MOST_EXAMPLES = 10**8
_USUAL_VAL_FRACTION = 0.1
_WITHOUT_COLUMNS = ("folder", "dataset", "gmm", "sites", "mnist", "fashion_mnist", "cifar10", "cifar100")

_Below1 = Annotated[Number, Field(lt=1)]
_Fraction = Annotated[_Below1, wanted("a fraction from 0 to below 1")]
_Seed = Annotated[int, whole(0, 2**64 - 1)]
_Ratio = Annotated[Number | None, wanted("the largest class's size over the smallest's: 1 or more, such as 100", ge=1)]
_Alpha = Annotated[Number | None, wanted("a Beta distribution's alpha, such as 0.2 or 1"), _SAME_ROWS]
_Metric = Annotated[str | None, wanted("a validation metric such as val/trained/nll", pattern="^val")]
_Profile = Annotated[
    Literal["exponential", "step", "benford"] | list[int | float],
    wanted("exponential, step, benford, or a list of shares such as [5,2,1]"),
]
_Columns = Annotated[Any, _SAME_ROWS, Trait.UNORDERED]
_Reading = Annotated[Any, _SAME_ROWS]
_GROUP = wanted("one of its group's options")


class Group(Settings):
    """An option of a Hydra group: its `name`, a `_target_`, and that target's arguments."""

    shared: ClassVar[Collection[str]] = ()  # keys that every option has, which go only to a target that names them

    @property
    def name(self) -> str | None:
        return self.plain().get("name")

    def target(self) -> dict[str, Any]:
        """The config that builds it."""
        given = self.plain()
        accepted = parameters(locate(given.get("_target_"))) if self.shared else {}
        return {k: v for k, v in given.items() if k != "name" and (k not in self.shared or k in accepted)}


class SplitPlan(Settings):
    """How any source's rows become three splits."""

    val_fraction: Annotated[_Below1 | Literal["auto"], wanted("a fraction from 0 to below 1, or auto")] = "auto"
    test_fraction: _Fraction = 0.2
    profile: _Profile = "exponential"
    test_profile: _Profile = "exponential"
    test_imbalance: _Ratio = None
    train_size: Annotated[int | None, whole(1, _MOST_EXAMPLES), _SAME_ROWS] = None
    val_size: Annotated[int | None, whole(0, _MOST_EXAMPLES)] = None
    test_size: Annotated[int | None, whole(1, _MOST_EXAMPLES)] = None
    keep_classes: Annotated[list | None, wanted("a list of class names such as [cat,dog]"), Trait.UNORDERED] = None
    folds: Annotated[int | None, whole(2, 1000)] = None
    fold: Annotated[int | None, whole(0, 999)] = None
    batches: Annotated[Literal["shuffled", "group", "ordered"], wanted("shuffled, group or ordered"), _SAME_ROWS] = (
        "shuffled"
    )

    @property
    def val_share(self) -> float:
        """What validation takes where it is a split of its own."""
        return _USUAL_VAL_FRACTION if self.val_fraction == "auto" else self.val_fraction


class Loading(Settings):
    """How any source's rows are read and augmented."""

    shift: Annotated[int, whole(0, 1024), _SAME_ROWS] = 0
    flip: Annotated[Flag, _SAME_ROWS] = False
    mixup: _Alpha = None
    cutmix: _Alpha = None
    workers: Annotated[int, whole(0, 256), _COSMETIC] = 2


class DataGroup(Group, Loading, SplitPlan):
    shared = (*SplitPlan.model_fields, *Loading.model_fields)

    split_by: Annotated[str | int | None, wanted("the name of one column")] = None
    split_time: Annotated[Literal[True] | str | int | None, wanted("the name of one column, or true")] = None
    # Only some sources have the rest.
    similar_labels: Annotated[Literal["refuse", "merge", "keep"], wanted("refuse, merge or keep")] = "refuse"
    trust_labels: Annotated[Flag, _SAME_ROWS] = False
    header: Annotated[bool | None, wanted("true, false or null")] = None
    day_first: Annotated[bool | None, wanted("true, false or null")] = None
    compress_tails: Annotated[Flag, _SAME_ROWS] = True
    max_categories: Annotated[int, whole(1, 100_000), _SAME_ROWS] = 100
    ignore: _Columns = []
    numeric: _Columns = []
    categorical: _Columns = []
    dates: _Columns = []
    root: _Reading = None
    standardize: _Reading = None
    image_size: _Reading = None
    pixel_range: _Reading = None

    def target(self) -> dict[str, Any]:
        """A source that cannot split by a column or by time then refuses to, and only if it is asked."""
        given = {k: v for k, v in super().target().items() if v != {"_target_": None}}  # a Dataset that is left out
        return {k: v for k, v in given.items() if v is not None or k not in ("split_by", "split_time")}

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        folds, fold = self.folds, self.fold
        if self.name != "custom" and ((folds is None) != (fold is None) or (folds and fold and fold >= folds)):
            raise InputError(
                "Cross-validation needs data.folds, and a data.fold from 0 to one below it. To run all five of five: "
                "rs-train -m data.folds=5 data.fold=0,1,2,3,4"
            )
        validating = 0 if self.val_fraction == "auto" else self.val_fraction
        if validating + (1 / folds if folds else self.test_fraction) >= 1:
            raise InputError("data.val_fraction and the test set leave nothing to train on. Lower either share.")
        for key in ("split_by", "split_time"):
            if getattr(self, key) is not None and self.name in _WITHOUT_COLUMNS:
                raise InputError(
                    f"data={self.name} has no columns, so data.{key} cannot apply. It works with data=table, text and "
                    "arrays, and with data=image_table, which lists image files in a table."
                )
        if self.name == "gmm" and None in (self.train_size, self.val_size, self.test_size):
            raise InputError(
                "data=gmm draws its points, so it needs data.train_size, data.val_size and data.test_size."
            )
        return self


class BackboneGroup(Group):
    # Declared since null is a value of its own here: a cosine layer, and random weights.
    l2: object = None
    weights: object = None


class HeadGroup(Group):
    shared = ("memory", "persist", "init", "gradient", "ignores")

    memory: Annotated[Number | Literal["auto"], wanted("auto, or a number of samples from 0 up")] = "auto"
    persist: Flag = True
    init: Annotated[Literal["counts", "uniform"], wanted("counts or uniform")] = "counts"
    gradient: Flag = True
    ignores: Annotated[list[str], wanted("a list of settings such as [C,memory]"), _COSMETIC] = []


class TrainerGroup(Settings):
    """Arguments of Lightning's Trainer, which checks most of them itself."""

    accelerator: Any = "auto"
    strategy: Any = "auto"
    devices: Annotated[int | str | list[int], wanted("a count, a list such as [0,2], or auto")] = 1
    num_nodes: Annotated[int, whole(1, 10**4)] = 1
    precision: Any = "32-true"
    max_steps: Any = -1
    accumulate_grad_batches: Any = 1
    check_val_every_n_epoch: Any = 1
    num_sanity_val_steps: Any = 0
    limit_test_batches: Any = None
    fast_dev_run: Any = False
    benchmark: Any = False
    sync_batchnorm: Any = False
    enable_model_summary: Annotated[Any, _COSMETIC] = False
    enable_progress_bar: Annotated[Any, _COSMETIC] = None
    log_every_n_steps: Annotated[Any, _COSMETIC] = None
    profiler: Annotated[Any, _COSMETIC] = None

    @field_validator("strategy")
    @classmethod
    def _keeps_whole_models(cls, strategy: Any) -> Any:
        if any(word in str(strategy) for word in ("spawn", "fork", "notebook", "fsdp", "deepspeed")):
            raise InputError(
                "trainer.strategy must be ddp or a variant of it, since rs-train starts the processes itself and "
                f"saves whole models. Got trainer.strategy={strategy}."
            )
        return strategy

    @field_validator("limit_test_batches")
    @classmethod
    def _tests(cls, limit: Any) -> Any:
        if limit == 0:
            raise InputError(
                "A run ends with a test, so trainer.limit_test_batches cannot be 0. Use 1 for a quick one."
            )
        return limit


class Config(Settings):
    """Infinity is the text "inf", since JSON has none."""

    C: Annotated[
        Annotated[int, Field(ge=0, le=100_000)] | Literal["inf"], wanted("a whole number from 0 to 100,000, or inf")
    ]
    batch_size: Annotated[int, whole(1, 10**9)]
    imbalance: Annotated[_Ratio, Trait.ROWS] = None
    seed: _Seed
    data_seed: Annotated[_Seed, Trait.ROWS]
    epochs: Annotated[
        Annotated[int, Field(ge=1, le=10**6)] | Literal["auto"], wanted("a whole number from 1 to 1,000,000, or auto")
    ]
    auto_steps: Annotated[
        list[Number | Literal["inf"]], wanted("a range such as [300,1000]", min_length=2, max_length=2)
    ] = [1000, "inf"]
    lr: Annotated[Number, wanted("a number above 0", gt=0)]
    loss: Annotated[dict[str, Any] | None, wanted("a _target_ and its arguments, as in loss._target_=mine.Loss")] = None
    label_smoothing: _Fraction = 0
    ignore_index: Annotated[int, wanted("the whole number that marks a missing label, such as 255")] = -100
    monitor: _Metric = None
    patience: Annotated[int | None, whole(1, 10**6)] = None
    objective: Annotated[_Metric, _COSMETIC] = None
    continue_from: Annotated[str | None, wanted("a finished run's directory")] = None
    calibrate: Flag = False
    refit: Flag = False
    test_mixes: Annotated[
        list[Annotated[int | float, Field(ge=1, le=1e9)] | Annotated[int | float, Field(ge=-1e9, le=-1)]],
        wanted("a list of ratios such as [100,1,-100], each at least 1 or at most -1"),
        _COSMETIC,
    ] = []
    plots: Annotated[Flag, _COSMETIC] = True
    confusion: Annotated[Literal["dense", "sparse"], wanted("dense or sparse"), _COSMETIC] = "dense"

    head: Annotated[HeadGroup, _GROUP]
    data: Annotated[DataGroup, _GROUP, Trait.ROWS]
    backbone: Annotated[BackboneGroup, _GROUP]
    optimizer: Annotated[Group, _GROUP]
    scheduler: Annotated[Group, _GROUP]
    trainer: Annotated[TrainerGroup, _GROUP]
    logger: Annotated[Group, _GROUP, _COSMETIC]

    @property
    def learning_rate(self) -> float:
        return self.optimizer.plain().get("lr", self.lr)

    @property
    def earlier_run(self) -> str | None:
        """The directory of the run that this one builds on."""
        retrains = str(self.backbone.plain().get("_target_")).endswith(".Retrained")
        return self.continue_from or (str(self.backbone.plain().get("run")) if retrains else None)

    @model_validator(mode="after")
    def _groups_keep_their_mix(self) -> Self:
        data, given = self.data, self.data.plain()
        if self.head.name != "grouped" or not str(given.get("_target_")).startswith("rs_lightning."):
            return self
        if "group" not in given:
            raise InputError(f"head=grouped needs groups, and data={data.name} has none. Try data=sites or data=table.")
        if given["group"] is None:
            raise InputError("head=grouped needs data.group: the column or array that holds each row's group.")
        if self.test_mixes:
            raise InputError("test_mixes would pull apart the groups that head=grouped answers by. Leave it out.")
        if self.C == "inf":
            raise InputError("head=grouped takes a finite number of steps. Try C=16.")
        if data.batches != "shuffled" or data.mixup or data.cutmix:
            raise InputError(
                "head=grouped packs its own batches, and blending would distort a group's mix. Leave out data.batches, "
                "data.mixup and data.cutmix."
            )
        return self

    @model_validator(mode="after")
    def _arguments_have_a_target(self) -> Self:
        for group, given in (("loss", self.loss or {}), ("scheduler", self.scheduler.plain())):
            if not given.get("_target_") and (unread := sorted(given.keys() - {"name", "_target_"})):
                raise InputError(f"Nothing reads {group}.{unread[0]}. Leave it out, or set {group}._target_.")
        return self

    @model_validator(mode="after")
    def _steps_have_a_height(self) -> Self:
        for profile, ratio, keys in (
            (self.data.profile, self.imbalance, ("data.profile", "imbalance")),
            (self.data.test_profile, self.data.test_imbalance, ("data.test_profile", "data.test_imbalance")),
        ):
            if profile == "step" and ratio is None:
                raise InputError(f"{keys[0]}=step needs the height of the step. Add {keys[1]}=100, for example.")
        return self
