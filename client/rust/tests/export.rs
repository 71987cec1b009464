//! What an export refuses, and what it must leave as it was. tests/burn serves the exports.

use std::cell::Cell;
use std::fs;

use burn::module::RunningState;
use burn::nn::pool::{AvgPool1dConfig, MaxPool1dConfig};
use burn::nn::{BatchNormConfig, DropoutConfig, LinearConfig, LstmConfig, PaddingConfig1d, Relu};
use burn::prelude::*;
use burn::store::ModuleRecord;
use burn::tensor::{DType, Distribution};
use kiln_burn::{Activation, Error, Export, Exported, Filter, Image, output, recurrent};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

fn sample<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), &Device::default())
}

/// Of x [batch, length], with samples of [2, 8].
fn start<M: Module>(model: &M) -> Export<'_, M> {
    Export::new(model).input("x", sample([2, 8]), ["batch", "length"])
}

/// Also checks that a refusal leaves no file.
fn finish<M: Module>(
    export: Export<M>,
    forward: &dyn Fn(&M, Tensor<2>) -> Tensor<2>,
) -> Result<Exported, Error> {
    let repository = tempfile::tempdir().unwrap();
    let result = export.write(repository.path().join("1"), |model, inputs| {
        [output("y", forward(model, inputs.get("x")))]
    });
    assert_eq!(
        fs::read_dir(&repository).unwrap().count(),
        usize::from(result.is_ok())
    );
    result
}

/// `forward` also takes the batch size and the length.
fn export(
    export: Export<Relu>,
    forward: impl Fn(Tensor<2>, usize, usize) -> Tensor<2>,
) -> Result<Exported, Error> {
    finish(export, &|_, x| {
        let [batch, length] = x.dims();
        forward(x, batch, length)
    })
}

#[track_caller]
fn assert_refused(result: Result<Exported, Error>, parts: &[&str]) {
    let message = result.expect_err("it must be refused").to_string();
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}

#[track_caller]
fn refuses(forward: impl Fn(Tensor<2>, usize, usize) -> Tensor<2>, parts: &[&str]) {
    assert_refused(export(start(&Relu), forward), parts);
}

fn length_of(result: Result<Exported, Error>) -> String {
    result.unwrap().axes[1].to_string()
}

fn row(x: &Tensor<2>, at: impl Fn(usize) -> f32) -> Tensor<2> {
    let length = x.dims()[1];
    Tensor::from_data(
        TensorData::new((0..length).map(at).collect(), [1, length]),
        &x.device(),
    )
}

#[test]
fn an_operation_that_kiln_lacks_is_named() {
    let cross = |x: Tensor<2>| x.clone().cross(x, 1);
    refuses(|x, _, _| cross(x.sum_dim(1).repeat_dim(1, 3)), &["Cross"]);
    refuses(
        |x, _, _| x.cast(DType::F64).sin().cast(DType::F32),
        &["F64"],
    );
}

#[test]
fn an_operation_that_no_output_needs_does_no_harm() {
    let forward = |x: Tensor<2>, _, _| {
        drop(x.random_like(Distribution::Default));
        x.exp()
    };
    export(start(&Relu), forward).unwrap();
}

#[test]
fn reading_values_on_the_host_is_refused() {
    const READS: &[&str] = &["depend on the data"];
    refuses(
        |x, _, _| {
            if x.clone().sum().into_scalar::<f32>() > 0.0 {
                x
            } else {
                -x
            }
        },
        READS,
    );
    refuses(|x, _, _| Tensor::from_data(x.to_data(), &x.device()), READS);
    refuses(|x, _, _| x.greater_elem(0).argwhere().float(), READS);
    refuses(
        |x, _, _| {
            x.clone()
                .to_device(&Device::default())
                .to_device(&x.device())
        },
        READS,
    );
    refuses(
        |x, _, length| {
            if length > 50 {
                x.clone() / x.max().into_scalar::<f32>()
            } else {
                x
            }
        },
        READS,
    );
}

#[test]
fn a_failed_read_that_changes_an_outputs_shape_is_refused() {
    let forward = |x: Tensor<2>, _, _| match x.clone().try_into_data() {
        Ok(_) => x.sum_dim(1),
        Err(_) => x,
    };
    refuses(forward, &["[2, 1]", "when it is traced"]);
}

#[test]
fn random_numbers_are_refused() {
    refuses(
        |x, _, _| x.random_like(Distribution::Default) + x,
        &["Random"],
    );
    refuses(
        |x, _, _| sample([1, 1]).to_device(&x.device()) + x,
        &["called again"],
    );
    refuses(
        |x, _, _| x + sample([1]).into_scalar::<f32>(),
        &["called again"],
    );
}

#[test]
fn state_is_refused() {
    let calls = Cell::new(0);
    refuses(
        |x, _, _| x + calls.replace(calls.get() + 1),
        &["called again"],
    );

    let total = RunningState::new(sample([1, 1]));
    let accumulate = |total: &RunningState<Tensor<2>>, x: Tensor<2>| {
        total.update(total.value_sync() + x.clone().sum().unsqueeze());
        x + total.value_sync()
    };
    assert_refused(finish(start(&total), &accumulate), &["called again"]);
}

#[test]
fn operations_that_differ_between_sizes_are_refused() {
    const DIFFER: &str = "different operations";
    refuses(
        |x, batch, _| if batch == 1 { x.cos() } else { x.sin() },
        &[DIFFER, "cos at batch = 1"],
    );
    refuses(
        |x, _, length| if length > 100_000 { x.cos() } else { x.sin() },
        &[DIFFER],
    );
    refuses(
        |x, _, length| if length == 77 { x.exp() } else { x },
        &[DIFFER, "length = 77"],
    );
    refuses(
        |x, _, length| (0..length).fold(x, |x, _| x.tanh()),
        &[DIFFER],
    );
    // Only where both sizes have moved from the samples'.
    refuses(
        |x, batch, length| {
            if batch == length && batch > 8 {
                x.exp()
            } else {
                x
            }
        },
        &[DIFFER],
    );
    // The same operations, on other operands.
    let swapped = |x: Tensor<2>, _, length| {
        let (a, b) = (x.clone().sin(), x.cos());
        if length < 30 { a - b } else { b - a }
    };
    refuses(swapped, &[DIFFER, "sub of other operands"]);
    refuses(
        |x, _, length| {
            if length < 30 {
                x
            } else {
                x.slice(s![.., ..;2])
            }
        },
        &[DIFFER],
    );
}

#[test]
fn bounds_that_avoid_a_branch_let_it_export() {
    let forward = |x: Tensor<2>, _, length| if length > 300 { x.cos() } else { x.sin() };
    assert_eq!(
        length_of(export(start(&Relu).bounds("length", 2..=300), forward)),
        "length: 2 to 300"
    );
    assert_refused(
        export(start(&Relu).bounds("length", 2..=301), forward),
        &["length = 301"],
    );
}

#[test]
fn each_size_within_narrow_bounds_is_traced() {
    let forward = |x: Tensor<2>, _, length| if length == 333 { x.cos() } else { x };
    assert_refused(
        export(start(&Relu).bounds("length", ..=512), forward),
        &["length = 333"],
    );
}

#[test]
fn a_number_without_a_formula_is_refused() {
    const NONE: &str = "no formula";
    refuses(
        |x, _, length| x * (length as f32).cos(),
        &["the scalar of mul_scalar", NONE],
    );
    refuses(
        |x, _, length| x * if length == 100 { 2.0 } else { 1.0 },
        &[NONE, "length = 100"],
    );
    // Within 1e-4 of a constant at every size near the samples'.
    refuses(|x, _, length| x * (1.0 + 1e-6 * length as f64), &[NONE]);
    refuses(
        |x, _, length| x.narrow(1, 0, length.isqrt()),
        &["a size of slice", NONE],
    );
    refuses(
        |x, _, length| x.pad([(1, 1)], length as f32),
        &["its value"],
    );
    let both = |x: Tensor<2>, batch: usize, length: usize| x * ((batch + 3 * length) as f32).cos();
    assert_refused(
        export(
            start(&Relu).bounds("batch", ..5).bounds("length", ..20),
            both,
        ),
        &[NONE],
    );
}

#[test]
fn a_host_tensor_without_a_formula_is_refused() {
    const PARTS: &[&str] = &["builds on the host", "no formula"];
    refuses(
        |x, _, length| row(&x, |at| (at as f32 / length as f32).sin()) * x,
        PARTS,
    );
    // Its shape never changes, but one element does.
    refuses(
        |x, _, length| Tensor::from_floats([[0.5, length as f32]], &x.device()) * x.sum_dim(1),
        PARTS,
    );
    // It counts, but for its last element.
    refuses(
        |x, _, length| row(&x, |at| if at + 1 == length { 0.0 } else { at as f32 }) * x,
        PARTS,
    );
}

#[test]
fn open_bounds_end_where_forward_does() {
    let checked = |x: Tensor<2>, _, length: usize| {
        assert!((6..=999).contains(&length) && length.is_multiple_of(2));
        x.exp()
    };
    assert_eq!(
        length_of(export(start(&Relu), checked)),
        "length: 6 to 998, in multiples of 2"
    );
    assert_eq!(
        length_of(export(start(&Relu), |x, _, _| x.slice_dim(1, 3..))),
        "length: 4 to 4194304"
    );
    let table = |x: Tensor<2>, _, _| row(&x, |at| (at as f32).sqrt()) * x;
    assert_eq!(
        length_of(export(start(&Relu), table)),
        "length: 1 to 262144"
    );
}

#[test]
fn sizes_that_bounds_cannot_describe_are_refused() {
    let needs = |runs: fn(usize, usize) -> bool| {
        move |x: Tensor<2>, batch, length| {
            assert!(runs(batch, length), "a wrong size");
            x.exp()
        }
    };
    refuses(needs(|_, length| length == 8), &["\"length\" is not free"]);
    refuses(
        needs(|_, length| length != 50),
        &["length = 50", "a wrong size"],
    );
    refuses(needs(|batch, length| batch <= length), &["a wrong size"]);
    assert_refused(
        export(
            start(&Relu).bounds("length", 1..=40),
            needs(|_, length| length > 1),
        ),
        &["length = 1"],
    );
}

#[test]
fn a_recurrent_module_needs_its_helper_and_settings_that_kiln_has() {
    let device = Device::default();
    let lstm = LstmConfig::new(1, 2, true).init(&device);
    let unrolled = finish(start(&lstm), &|lstm, x| {
        lstm.forward(x.unsqueeze_dim(2), None).1.hidden
    });
    assert_refused(unrolled, &["kiln_burn::recurrent"]);

    let lstm = LstmConfig::new(1, 2, true)
        .with_clip(Some(1.0))
        .init(&device);
    let clipped = finish(start(&lstm), &|lstm, x| {
        recurrent(lstm, x.unsqueeze_dim(2), None).1.hidden
    });
    assert_refused(clipped, &["Lstm with clip"]);

    let lstm = LstmConfig::new(1, 2, true).init(&device);
    let swapped = finish(start(&lstm), &|lstm, x| {
        let mut lstm = lstm.clone();
        std::mem::swap(&mut lstm.input_gate, &mut lstm.output_gate);
        recurrent(&lstm, x.unsqueeze_dim(2), None).1.hidden
    });
    assert_refused(swapped, &["not a field of the model"]);
}

#[test]
fn a_tensor_on_the_real_device_gets_advice() {
    let outside = LinearConfig::new(1, 1).init(&Device::default());
    refuses(
        |x, _, _| outside.forward(x.sum_dim(1)),
        &["model that the closure is given"],
    );
    refuses(
        |x, _, _| x + Tensor::ones([1, 1], &Device::default()),
        &["an input's device"],
    );
}

#[test]
fn wrong_arguments_are_refused() {
    let same = |x, _, _| x;
    assert_refused(export(Export::new(&Relu), same), &["needs an input"]);
    assert_refused(
        export(start(&Relu).bounds("width", 1..), same),
        &["no input has an axis \"width\""],
    );
    assert_refused(
        export(start(&Relu).bounds("length", 1..8), same),
        &["\"length\", 8"],
    );
    assert_refused(
        export(start(&Relu).multiple_of("length", 0), same),
        &["\"length\", 8"],
    );
    assert_refused(
        export(start(&Relu).input("z", sample([3]), ["batch"]), same),
        &["sizes 2 and 3"],
    );
    assert_refused(
        export(start(&Relu).input("y", sample([3]), [""]), same),
        &["named \"y\""],
    );
    assert_refused(
        export(start(&Relu).input("z", sample([3]), ["a b"]), same),
        &["\"a b\""],
    );
    assert_refused(
        export(Export::new(&Relu).input("z", sample([3]), [""]), same),
        &["no input \"x\""],
    );
    assert_refused(
        export(Export::new(&Relu).input("x", sample([3]), [""]), same),
        &["1 axes, not 2"],
    );
    assert_refused(
        export(start(&Relu).trained_with("0.11", "none"), same),
        &["from 0.12"],
    );
    assert_refused(
        export(
            start(&Relu).trained_with("0.13", "missing.safetensors"),
            same,
        ),
        &["missing.safetensors"],
    );
}

#[test]
fn a_version_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let write = || {
        start(&Relu).write(&folder, |_, inputs| {
            [output("y", inputs.get::<2, Float>("x"))]
        })
    };
    write().unwrap();
    assert_refused(write(), &["not empty"]);
}

#[test]
fn pools_that_an_older_burn_ran_otherwise_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let zeros = |name| {
        (
            name,
            TensorView::new(Dtype::F32, vec![1, 1], &[0; 4]).unwrap(),
        )
    };
    fs::write(
        &file,
        safetensors::serialize(["x", "y"].map(zeros), None).unwrap(),
    )
    .unwrap();
    let old = |version| start(&Relu).trained_with(version, file.path());

    let max = MaxPool1dConfig::new(2).with_ceil_mode(true);
    let [plain, padded] = [0, 1].map(|cells| {
        max.clone()
            .with_padding(PaddingConfig1d::Explicit(cells, cells))
            .init()
    });
    export(old("0.21"), |x, _, _| {
        plain.forward(x.unsqueeze_dim(1)).squeeze_dim(1)
    })
    .unwrap();
    let padded = |x: Tensor<2>, _, _| padded.forward(x.unsqueeze_dim(1)).squeeze_dim(1);
    assert_refused(export(old("0.21"), padded), &["one window more"]);
    export(old("0.22"), padded).unwrap();

    let uneven = AvgPool1dConfig::new(2)
        .with_padding(PaddingConfig1d::Explicit(0, 1))
        .with_count_include_pad(false)
        .init();
    assert_refused(
        export(old("0.21"), |x, _, _| {
            uneven.forward(x.unsqueeze_dim(1)).squeeze_dim(1)
        }),
        &["count_include_pad"],
    );
}

#[test]
fn a_model_in_training_exports_its_latest_statistics_without_dropout() {
    let device = Device::default().autodiff();
    let model = (
        BatchNormConfig::new(1).with_momentum(1.0).init(&device),
        DropoutConfig::new(0.5).init(),
    );
    // A mean of 3 and a variance of 4, which Burn has yet to apply.
    drop(
        model
            .0
            .forward(Tensor::<2>::from_floats([[1.0], [5.0]], &device)),
    );

    let folder = tempfile::tempdir().unwrap();
    let export = Export::new(&model).input(
        "x",
        Tensor::<2>::from_floats([[7.0], [9.0], [-1.0]], &device),
        ["batch", ""],
    );
    let exported = export.write(&folder, |(norm, dropout), inputs| {
        [output(
            "y",
            dropout.forward(norm.forward::<2>(inputs.get("x"))),
        )]
    });
    exported.unwrap();

    let example = fs::read(folder.path().join("example.safetensors")).unwrap();
    let y = SafeTensors::deserialize(&example)
        .unwrap()
        .tensor("y")
        .unwrap()
        .data()
        .to_vec();
    let y = TensorData::from_bytes_vec(y, [3], DType::F32);
    y.assert_approx_eq::<f32>(&TensorData::from([2.0f32, 3.0, -2.0]), Default::default());
    let record = ModuleRecord::load(folder.path().join("model.bpk")).unwrap();
    let loaded = (BatchNormConfig::new(1).init(&Device::default()), Relu).load_record(record);
    assert_eq!(loaded.0.running_var.value().into_scalar::<f32>(), 4.0);

    // The model itself can go on training.
    assert_eq!(model.0.running_mean.value().device(), device);
    drop(
        model
            .0
            .forward(Tensor::<2>::from_floats([[1.0], [2.0]], &device))
            .sum()
            .backward(),
    );
}

#[test]
fn a_branch_that_needs_two_large_axes_is_seen() {
    let repository = tempfile::tempdir().unwrap();
    let result = Export::new(&Relu)
        .input("x", sample([1, 8, 8]), ["batch", "height", "width"])
        .write(repository.path().join("1"), |_, inputs| {
            let x: Tensor<3> = inputs.get("x");
            let [_, height, width] = x.dims();
            let is_large = height.min(width) > 2000;
            [output("y", if is_large { x * 0.5 } else { x })]
        });
    assert_refused(result, &["different operations", "height = 2048"]);
}

#[test]
fn a_fraction_of_a_size_must_round_as_its_formula_does() {
    let first = |count: fn(usize) -> usize| {
        export(start(&Relu).bounds("length", 3..=1000), |x, _, length| {
            x.narrow(1, 0, count(length))
        })
    };
    // They first differ at 180.
    assert_refused(first(|length| (length as f64 * 0.35) as usize), &["slice"]);
    assert_eq!(
        length_of(first(|length| length * 7 / 20)),
        "length: 3 to 1000"
    );
}

#[test]
fn an_image_block_has_each_setting_once_and_the_labels_as_protobuf_quotes_them() {
    let image = Image::classify(["a \"mug\"", "th\u{e9}"], Activation::Sigmoid)
        .resize(9, 9, Filter::Box)
        .shortest_edge(3, Filter::Bicubic)
        .crop(1, 2)
        .grey()
        .normalize(&[0.5], &[0.25]);
    let repository = tempfile::tempdir().unwrap();
    let folder = repository.path().join("1");
    Export::new(&Relu)
        .input("x", sample([2, 1, 2]), ["batch", "", ""])
        .image(image)
        .write(&folder, |_, inputs| {
            let x: Tensor<3> = inputs.get("x");
            [output("y", x.flatten::<2>(1, 2))]
        })
        .unwrap();
    let manifest = fs::read_to_string(folder.join("model.pbtxt")).unwrap();
    let block = r#"
image {
  color: GREY
  crop { height: 1 width: 2 }
  mean: [0.5] std: [0.25]
  shortest_edge: 3 filter: BICUBIC
  task: CLASSIFY activation: SIGMOID
  labels: "a \"mug\""
  labels: "th\xc3\xa9"
}
"#;
    assert!(manifest.ends_with(block), "{manifest}");
}
