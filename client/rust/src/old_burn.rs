//! Gives a graph the formulas of the Burn that trained its weights.

use crate::error::{Error, Result};
use crate::sizes::zip;
use crate::trace::merge::{Graph, Node};
use crate::trace::{Op, PoolKind, Scalar};

/// The second number of a version of Burn, as in 0.13.
#[derive(Clone, Copy)]
pub(crate) struct Minor(u32);

/// Earlier ones had other formulas for GroupNorm's variance and for an encoder's residuals.
const OLDEST: u32 = 12;
const CURRENT: u32 = 22;

impl Minor {
    pub fn parse(version: &str) -> Result<Self> {
        let numbers: Option<Vec<u32>> = version.split('.').map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[0, minor] | &[0, minor, _]) if (OLDEST..=CURRENT).contains(&minor) => {
                Ok(Self(minor))
            }
            _ => Err(Error::Argument(format!(
                "expected a release of Burn from 0.{OLDEST} to 0.{CURRENT}, such as \"0.13\", \
                 not {version:?}"
            ))),
        }
    }
}

pub(crate) fn restore_formulas(graph: &mut Graph, Minor(minor): Minor) -> Result<()> {
    let nodes = &mut graph.nodes;
    for index in 0..nodes.len() {
        if minor < 14
            && let Op::Layer {
                name: "layer_norm",
                attributes,
                ..
            } = &mut nodes[index].op
        {
            *attributes += " epsilon_outside_sqrt: true";
        }
        if minor < 17
            && let Some([add, sqrt]) = group_norm_divisor(nodes, index)
        {
            let [add, sqrt] = nodes
                .get_disjoint_mut([add, sqrt])
                .expect("they are two nodes");
            std::mem::swap(&mut add.op, &mut sqrt.op);
            std::mem::swap(&mut add.scalars, &mut sqrt.scalars);
        }
        if minor < 20
            && let Some([sum, total]) = quiet_softmax_divisor(nodes, index)
        {
            let ones = vec![Scalar::Float(1.0); nodes[total].shape[0].len()];
            let total = &mut nodes[total];
            (total.op, total.inputs, total.scalars) =
                (Op::WithScalar("add"), vec![sum], vec![ones]);
        }
        if matches!(minor, 20 | 21) && drops_a_window(nodes, index) {
            return Err(Error::Unsupported(format!(
                "a pool with ceil_mode as Burn 0.{minor} ran it: at some sizes it had one \
                 window more than today's"
            )));
        }
        if minor == 21 && discounts_uneven_padding(nodes, index) {
            return Err(Error::Unsupported(
                "an average pool with uneven padding as Burn 0.21 ran it: it counted the \
                 padding, so set count_include_pad to true"
                    .to_owned(),
            ));
        }
    }
    Ok(())
}

/// The inputs of a node, if it is `op`.
fn inputs_of<const N: usize>(nodes: &[Node], index: usize, op: Op) -> Option<[usize; N]> {
    (nodes[index].op == op).then(|| nodes[index].inputs[..].try_into().ok())?
}

/// If `index` is the division in Burn's GroupNorm or InstanceNorm: the nodes that add epsilon and
/// take the square root.
fn group_norm_divisor(nodes: &[Node], index: usize) -> Option<[usize; 2]> {
    let mean = || Op::Reduce("mean_dim", Some(vec![2]));
    let [centred, sqrt] = inputs_of(nodes, index, Op::Binary("div"))?;
    let [add] = inputs_of(nodes, sqrt, Op::Unary("sqrt"))?;
    let [variance] = inputs_of(nodes, add, Op::WithScalar("add"))?;
    let [squares] = inputs_of(nodes, variance, mean())?;
    let [groups, centre] = inputs_of(nodes, centred, Op::Binary("sub"))?;
    let matches = inputs_of(nodes, squares, Op::Binary("mul")) == Some([centred; 2])
        && inputs_of(nodes, centre, mean()) == Some([groups])
        && nodes[groups].op == Op::Reshape
        && nodes[groups].shape.len() == 3;
    matches.then_some([add, sqrt])
}

/// If `index` is the division in Burn's quiet_softmax: the sum of the exponentials, and the node
/// that adds e^-max to it. Older releases added 1.
fn quiet_softmax_divisor(nodes: &[Node], index: usize) -> Option<[usize; 2]> {
    let [powers, total] = inputs_of(nodes, index, Op::Binary("div"))?;
    let [sum, rest] = inputs_of(nodes, total, Op::Binary("add"))?;
    let [shifted] = inputs_of(nodes, powers, Op::Unary("exp"))?;
    let [_, max] = inputs_of(nodes, shifted, Op::Binary("sub"))?;
    let [negated] = inputs_of(nodes, rest, Op::Unary("exp"))?;
    let matches = inputs_of(nodes, negated, Op::Unary("neg")) == Some([max])
        && nodes[max].op == Op::MaskFill
        && matches!(nodes[sum].op, Op::Reduce("sum_dim", _))
        && nodes[sum].inputs == [powers];
    matches.then_some([sum, total])
}

/// Whether it is a pool that leaves out a last window for starting past the end of its input.
fn drops_a_window(nodes: &[Node], index: usize) -> bool {
    let node = &nodes[index];
    let Op::Pool(pool) = &node.op else {
        return false;
    };
    let input = &nodes[node.inputs[0]];
    // With uneven padding, Burn pads first, and cuts such a window off afterwards.
    let is_cut = matches!(input.op, Op::Pad(_))
        && (nodes.iter()).any(|other| matches!(other.op, Op::Slice(_)) && other.inputs == [index]);
    let mut axes = node.sizes.chunks(3).enumerate();
    let is_short = axes.any(|(axis, window)| {
        let dilation = match &pool.kind {
            PoolKind::Max { dilation } => dilation[axis] as i64,
            PoolKind::Average { .. } => 1,
        };
        let padded = zip(&input.shape[2 + axis], &window[2], |size, cells| {
            size + 2 * cells
        });
        let room = zip(&padded, &window[0], |size, kernel| {
            size - dilation * (kernel - 1) - 1
        });
        zip(&room, &window[1], |room, stride| {
            (room + stride - 1) / stride + 1
        }) != node.shape[2 + axis]
    });
    pool.ceil_mode && (is_cut || is_short)
}

/// Whether it is the pool of ones with which Burn counts the cells that are not padding.
fn discounts_uneven_padding(nodes: &[Node], index: usize) -> bool {
    let is_ones = |[ones]: [usize; 1]| nodes[ones].op == Op::Fill;
    matches!(nodes[index].op, Op::Pool(_))
        && inputs_of(nodes, nodes[index].inputs[0], Op::Pad("CONSTANT")).is_some_and(is_ones)
}
