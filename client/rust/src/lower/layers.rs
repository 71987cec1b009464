//! The operations of Burn's modules.

use super::Lowering;
use super::sizes::Scope;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::manifest::{self, Value, list};
use crate::sizes::{Series, fixed, zip};
use crate::trace::merge::Node;
use crate::trace::{Op, Pool, PoolKind};

impl Lowering<'_> {
    /// An op of `x` and of the node's other inputs, which are the first so many of `weights`.
    pub(super) fn layer(
        &mut self,
        name: &str,
        attributes: &str,
        weights: &[&str],
        x: &str,
        node: &Node,
    ) -> Value {
        let given = &node.inputs[1..];
        let bias = if given.len() < weights.len() {
            " bias: false"
        } else {
            ""
        };
        let op = match format!("{attributes}{bias}").trim() {
            "" => format!("{name} {{}}"),
            attributes => format!("{name} {{ {attributes} }}"),
        };
        let written = manifest::Node::new(op).input("x", x);
        let has_names = |module: &&str| {
            let mut ports = weights.iter().zip(given);
            ports.all(|(port, &input)| self.path(input) == Some(&format!("{module}.{port}")))
        };
        let written = match self.module(given, 1).filter(has_names) {
            Some(module) => written.weights(module),
            None => self.wire(written, weights, given),
        };
        self.manifest.add(written)
    }

    pub(super) fn linear(&mut self, node: &Node) -> Value {
        let x = self.x(node);
        if node.inputs[1..]
            .iter()
            .all(|&input| self.path(input).is_some())
        {
            return self.layer("linear", "", &["weight", "bias"], &x, node);
        }
        // The weight may change with the sizes. If it does not, the server makes a layer of this.
        let operands = ["matmul", "add"].into_iter().zip(&node.inputs[1..]);
        operands.fold(x, |x, (name, &input)| {
            self.combine(name, &x, &self.values[input].clone())
        })
    }

    fn path(&self, node: usize) -> Option<&str> {
        match self.nodes[node].op {
            Op::Weight(index) => Some(&self.weights[index].path),
            _ => None,
        }
    }

    /// The path of the module whose weights are exactly these nodes, in this order. The first lies
    /// `depth` names below it. The root's path is empty.
    fn module(&self, nodes: &[usize], depth: usize) -> Option<&str> {
        let first = self.path(nodes[0])?;
        let module = first.rsplitn(depth + 1, '.').nth(depth).unwrap_or("");
        let is_under = |path: &&str| {
            module.is_empty()
                || path
                    .strip_prefix(module)
                    .is_some_and(|rest| rest.starts_with('.'))
        };
        let under = self
            .weights
            .iter()
            .map(|weight| weight.path.as_str())
            .filter(is_under);
        under
            .map(Some)
            .eq(nodes.iter().map(|&node| self.path(node)))
            .then_some(module)
    }

    pub(super) fn prelu(&mut self, node: &Node) -> Value {
        // Burn gives alpha the rank of x, and Kiln takes it as the module stores it.
        let alpha = &self.nodes[node.inputs[1]];
        let written = self.wire(
            manifest::Node::new("prelu {}"),
            &["x", "alpha"],
            &[node.inputs[0], alpha.inputs[0]],
        );
        self.manifest.add(written)
    }

    pub(super) fn recurrent(&mut self, text: &str, ports: &[&str], node: &Node) -> Result<Value> {
        // As in `forward.input_gate.input_transform.weight`.
        let depth = if text.starts_with("bi_") { 4 } else { 3 };
        let Some(module) = self.module(&node.inputs[ports.len()..], depth) else {
            return Err(Error::Unsupported(format!(
                "{text}: the module is not a field of the model, or its weights are computed"
            )));
        };
        let written =
            manifest::Node::new(text).weights(if module.is_empty() { "." } else { module });
        let written = self.wire(written, ports, &node.inputs);
        Ok(self.manifest.add(written))
    }

    pub(super) fn conv(
        &mut self,
        stride: &[usize],
        dilation: &[usize],
        groups: usize,
        node: &Node,
    ) -> Result<Value> {
        let (sizes, kernel) = (
            &self.x_shape(node)[2..],
            &self.nodes[node.inputs[1]].shape[2..],
        );
        let same = (sizes.iter().zip(kernel).zip(stride)).flat_map(|((size, kernel), &stride)| {
            let total = zip(size, kernel, |size, kernel| {
                (kernel - 1 - (size - 1) % stride as i64).max(0)
            });
            [
                total.iter().map(|total| total / 2).collect::<Series>(),
                total.iter().map(|total| total - total / 2).collect(),
            ]
        });
        let mut x = self.x(node);
        let cells: Option<Vec<_>> = node.sizes.iter().map(|cells| fixed(cells)).collect();
        let padding = match cells {
            Some(cells) => {
                let [before, after] = [0, 1].map(|end| {
                    cells
                        .iter()
                        .skip(end)
                        .step_by(2)
                        .copied()
                        .collect::<Vec<_>>()
                });
                let cells = if before == after {
                    before
                } else {
                    [before, after].concat()
                };
                format!(" padding: {}", list(&cells))
            }
            None if same.eq(node.sizes.iter().cloned()) => " padding_same: true".to_owned(),
            None => {
                x = self.padded(&node.sizes, "mode: CONSTANT", node)?;
                String::new()
            }
        };
        let attributes = format!(
            "stride: {} dilation: {} groups: {groups}{padding}",
            list(stride),
            list(dilation)
        );
        Ok(self.layer(
            &format!("conv{}d", stride.len()),
            &attributes,
            &["weight", "bias"],
            &x,
            node,
        ))
    }

    pub(super) fn pool(&mut self, pool: &Pool, node: &Node) -> Result<Value> {
        let [kernel, stride, padding] =
            [0, 1, 2].map(|part| node.sizes.iter().skip(part).step_by(3).collect::<Vec<_>>());
        let (name, attribute, reduction, neutral) = match &pool.kind {
            PoolKind::Max { dilation } => (
                "max",
                format!("dilation: {}", list(dilation)),
                "max_dim",
                Some("-inf"),
            ),
            PoolKind::Average {
                count_include_pad: counts,
            } => (
                "avg",
                format!("count_include_pad: {counts}"),
                "mean_dim",
                counts.then_some("0"),
            ),
        };
        let rank = kernel.len();
        let mut x = self.x(node);

        // A window that is as large as x, whatever its size, is a reduction.
        let is_whole = kernel.iter().copied().eq(&self.x_shape(node)[2..])
            && padding.iter().all(|cells| fixed(cells) == Some(0));
        if is_whole && kernel.iter().any(|size| fixed(size).is_none()) {
            for dim in 2..2 + rank {
                x = self.apply(format!("{reduction} {{ dim: {dim} }}"), &x);
            }
            return Ok(x);
        }

        let numbers = |this: &Self, what, lists: &[&Series]| {
            let numbers = lists.iter().map(|series| this.number(what, node, series));
            numbers
                .collect::<Result<Vec<_>>>()
                .map(|numbers| list(&numbers))
        };
        let (kernel, stride) = (
            numbers(self, "kernel size", &kernel)?,
            numbers(self, "stride", &stride)?,
        );
        let padding = match (numbers(self, "padding", &padding), neutral) {
            (Err(_), Some(neutral)) if !pool.ceil_mode => {
                let ends: Vec<_> = padding
                    .iter()
                    .flat_map(|&cells| [cells.clone(), cells.clone()])
                    .collect();
                x = self.padded(&ends, &format!("value: {neutral}"), node)?;
                "0".to_owned()
            }
            (padding, _) => padding?,
        };
        let (strides, ceil_mode) = (if rank == 1 { "stride" } else { "strides" }, pool.ceil_mode);
        let op = format!(
            "{name}_pool{rank}d {{ kernel_size: {kernel} {strides}: {stride} padding: {padding} \
             ceil_mode: {ceil_mode} {attribute} }}"
        );
        Ok(self.apply(op, &x))
    }

    pub(super) fn adaptive_avg_pool(&mut self, node: &Node) -> Result<Value> {
        let sizes = node.shape[2..]
            .iter()
            .map(|size| self.number("output size", node, size));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let op = format!(
            "adaptive_avg_pool{}d {{ output_size: {} }}",
            sizes.len(),
            list(&sizes)
        );
        Ok(self.wired(op, &["x"], node))
    }

    pub(super) fn interpolate(&mut self, attributes: &str, node: &Node) -> Result<Value> {
        let mut scope = Scope::new(node, self.x_shape(node));
        let sizes = self.sizes(&node.shape[2..], &mut scope)?;
        let op = format!("interpolate2d {{ output_size: {sizes:?} {attributes} }}");
        Ok(self.scoped(scope, op, &self.x(node)))
    }

    pub(super) fn attention(
        &mut self,
        [masked, biased, causal]: [bool; 3],
        softcap: Option<f64>,
        node: &Node,
    ) -> Result<Value> {
        let inputs: Vec<_> = node
            .inputs
            .iter()
            .map(|&input| self.values[input].clone())
            .collect();
        let key = self.apply("transpose { dims: [2, 3] }", &inputs[1]);
        let mut scores = self.combine("matmul", &inputs[0], &key);
        let scale = self.operand("mul", &node.scalars[0], Element::F32, node)?;
        scores = self.manifest.add(scale.input("x", &scores));
        if let Some(cap) = softcap.map(|cap| cap as f32) {
            for op in [
                format!("div {{ scalar: {cap:?} }}"),
                "tanh {}".to_owned(),
                format!("mul {{ scalar: {cap:?} }}"),
            ] {
                scores = self.apply(op, &scores);
            }
        }
        let future = causal.then(|| self.future(node)).transpose()?;
        for mask in masked.then(|| &inputs[3]).into_iter().chain(&future) {
            let written = manifest::Node::new("where { scalar: -inf }").input("x", &scores);
            scores = self.manifest.add(written.input("mask", mask));
        }
        if biased {
            scores = self.combine("add", &scores, &inputs[inputs.len() - 1]);
        }
        let weights = self.apply("softmax { dim: 3 safe: true }", &scores);
        Ok(self.combine("matmul", &weights, &inputs[2]))
    }

    /// [queries, keys]: true where a key comes after a query. The last of each are at one position.
    fn future(&mut self, node: &Node) -> Result<Value> {
        let [queries, keys] = [0, 1].map(|input| &self.nodes[node.inputs[input]].shape[2]);
        let mut positions = Vec::new();
        for (count, shape) in [(queries, ["x[0]", "1"]), (keys, ["1", "x[0]"])] {
            let mut scope = Scope::new(node, &[]);
            let end = self.size(keys, &mut scope)?;
            let start = match count == keys {
                true => "0".to_owned(),
                false => format!("{end} - ({})", self.size(count, &mut scope)?),
            };
            let run = self
                .manifest
                .add(scope.node(format!("arange {{ start: {start:?} end: {end:?} }}")));
            positions.push(self.apply(format!("reshape {{ sizes: {shape:?} }}"), &run));
        }
        Ok(self.combine("lower", &positions[0], &positions[1]))
    }
}
