//! The scalars and tensors that come from the host.
//!
//! One that is the same in every trace is stored. Any other is written as a function of the sizes
//! that gives it in every trace, or else refused.

use std::collections::BTreeMap;

use burn::tensor::TensorData;

use super::block::Block;
use super::sizes::Scope;
use super::{Lowering, computed};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::manifest::{self, Value};
use crate::sizes::{Series, fixed, zip};
use crate::trace::Scalar;
use crate::trace::merge::Node;

/// The text of a scalar that never changes, and that an attribute of type f32 holds exactly.
pub(super) fn literal(values: &[Scalar], element: Element) -> Option<String> {
    let first = values[0];
    if values.iter().any(|&value| value != first) {
        return None;
    }
    match element {
        Element::F32 => Some(format!("{:?}", first.real() as f32)),
        _ => (first
            .integer()
            .filter(|value| value.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS))
        .map(|value| value.to_string()),
    }
}

impl Lowering<'_> {
    /// The tensor of the record at `path`.
    pub(super) fn stored(&mut self, path: &str, element: Element) -> Value {
        let value = self
            .manifest
            .add(manifest::Node::new("constant {}").weights(path));
        self.widen(value, element)
    }

    fn store(&mut self, data: TensorData, element: Element) -> Value {
        let data = element.convert(data);
        let is_same = |known: &TensorData| {
            (known.dtype(), known.shape(), known.as_bytes())
                == (data.dtype(), data.shape(), data.as_bytes())
        };
        let index = self.constants.iter().position(|(_, known)| is_same(known));
        let index = index.unwrap_or_else(|| {
            let mut folder = "constants".to_owned();
            while self
                .weights
                .iter()
                .any(|weight| weight.path.split('.').next() == Some(&folder))
            {
                folder.push('_');
            }
            self.constants
                .push((format!("{folder}.{}", self.constants.len()), data));
            self.constants.len() - 1
        });
        self.stored(&self.constants[index].0.clone(), element)
    }

    pub(super) fn fill(&mut self, node: &Node, values: &[Scalar]) -> Result<Value> {
        let Some(value) = literal(values, node.element) else {
            let scalar = self.scalar(values, node.element, node)?;
            return self.expand(&scalar, node);
        };
        let mut scope = Scope::new(node, &[]);
        let (shape, dtype) = (self.sizes(&node.shape, &mut scope)?, computed(node.element));
        let op = format!("full {{ shape: {shape:?} dtype: {dtype} value: {value} }}");
        Ok(self.manifest.add(scope.node(op)))
    }

    /// A tensor of one element.
    pub(super) fn scalar(
        &mut self,
        values: &[Scalar],
        element: Element,
        node: &Node,
    ) -> Result<Value> {
        let full =
            |size: &str| format!("full {{ dtype: {} value_of: {size:?} }}", computed(element));
        let mut scope = Scope::new(node, &[]);
        let integers: Option<Series> = values.iter().map(|value| value.integer()).collect();
        if let Some(size) = integers.and_then(|series| self.try_size(&series, &mut scope)) {
            return Ok(self.manifest.add(scope.node(full(&size))));
        }

        let reals: Vec<_> = values.iter().map(|value| value.real()).collect();
        if element == Element::F32
            && let Some(real) = self.formulas.real(&reals)
        {
            let mut value = self
                .manifest
                .add(manifest::Node::new(full(&real.size.text(self.axes))));
            for name in real.function {
                value = self.apply(format!("{name} {{}}"), &value);
            }
            if real.factor != 1.0 {
                value = self.apply(
                    format!("mul {{ scalar: {:?} }}", real.factor as f32),
                    &value,
                );
            }
            return Ok(value);
        }
        (self.look_up(values, element)).ok_or_else(|| self.no_formula("the scalar", node, &reals))
    }

    /// A scalar that one axis decides, if that axis was traced at each of its sizes.
    fn look_up(&mut self, values: &[Scalar], element: Element) -> Option<Value> {
        let (axis, table) = self.axes.iter().enumerate().find_map(|(index, axis)| {
            let mut table = BTreeMap::new();
            let mut traces = self.points.iter().zip(values);
            let decides =
                traces.all(|(point, &value)| *table.entry(point[index]).or_insert(value) == value);
            (decides && table.len() == axis.count()).then_some((axis, table))
        })?;
        let table = match element {
            Element::F32 => TensorData::new(
                table.values().map(|value| value.real()).collect(),
                [table.len()],
            ),
            _ => TensorData::new(
                table
                    .values()
                    .map(|value| value.integer())
                    .collect::<Option<_>>()?,
                [table.len()],
            ),
        };
        let table = self.store(table, element);
        let at = format!("({} - {}) / {}", axis.name, axis.least, axis.multiple_of);
        Some(self.apply(
            format!("slice {{ dim: 0 start_at: \"{at}\" end_at: \"{at} + 1\" }}"),
            &table,
        ))
    }

    pub(super) fn data(&mut self, node: &Node) -> Result<Value> {
        let Some(other) = node.data.iter().position(|data| *data != node.data[0]) else {
            return Ok(self.store(TensorData::clone(&node.data[0].0), node.element));
        };

        // Along an axis on which it only repeats itself, one slice of it stands for the rest.
        let mut blocks: Vec<_> = node.data.iter().map(|data| Block::new(&data.0)).collect();
        let mut varying = Vec::new();
        for axis in 0..node.shape.len() {
            match blocks
                .iter()
                .map(|block| block.repeated_slice(axis))
                .collect()
            {
                Some(slices) => blocks = slices,
                None => varying.push(axis),
            }
        }
        if varying.is_empty() {
            let values: Vec<_> = blocks.iter().map(|block| block.scalars()[0]).collect();
            return self.fill(node, &values);
        }
        let counted = match varying[..] {
            [axis] => self.arange(&blocks, axis, node)?,
            _ => None,
        };
        let value = match counted {
            Some(value) if node.shape.len() == 1 => return Ok(value),
            Some(value) => value,
            None => self.table(&blocks, &varying, node)?.ok_or_else(|| {
                let [a, b] = [0, other].map(|trace| {
                    format!(
                        "{:?} at {}",
                        node.data[trace].0.shape().to_vec(),
                        self.label(trace)
                    )
                });
                Error::NoFormula(format!(
                    "a tensor that forward builds on the host ({a}; {b})"
                ))
            })?,
        };
        self.expand(&value, node)
    }

    /// Blocks that count along `axis` in whole steps.
    fn arange(&mut self, blocks: &[Block], axis: usize, node: &Node) -> Result<Option<Value>> {
        let Some(runs) = blocks.iter().map(Block::run).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let steps: Series = runs.iter().filter_map(|&(_, step)| step).collect();
        let Some(step) = fixed(&steps).filter(|_| node.element != Element::Bool) else {
            return Ok(None);
        };
        let start: Series = runs.iter().map(|&(start, _)| start).collect();
        let end = zip(&start, &node.shape[axis], |start, count| {
            start + count * step
        });
        let mut scope = Scope::new(node, &[]);
        let (start, end) = (self.size(&start, &mut scope)?, self.size(&end, &mut scope)?);
        let dtype = computed(node.element);
        let op = format!("arange {{ start: {start:?} end: {end:?} step: {step} dtype: {dtype} }}");
        let value = self.manifest.add(scope.node(op));
        if node.shape.len() == 1 {
            return Ok(Some(value));
        }
        let mut sizes = vec!["1"; node.shape.len()];
        sizes[axis] = "x[0]";
        Ok(Some(
            self.apply(format!("reshape {{ sizes: {sizes:?} }}"), &value),
        ))
    }

    /// Blocks that are each the first corner of the largest, as causal masks and sinusoids are.
    fn table(&mut self, blocks: &[Block], varying: &[usize], node: &Node) -> Result<Option<Value>> {
        let largest = blocks.iter().max_by_key(|block| block.bytes());
        let Some(table) =
            largest.filter(|table| blocks.iter().all(|block| table.starts_with(block)))
        else {
            return Ok(None);
        };
        let mut value = self.store(table.data(), node.element);
        for &dim in varying
            .iter()
            .filter(|&&dim| fixed(&node.shape[dim]).is_none())
        {
            let mut scope = Scope::new(node, &[]);
            let end = self.size(&node.shape[dim], &mut scope)?;
            value = self.scoped(
                scope,
                format!("slice {{ dim: {dim} end_at: {end:?} }}"),
                &value,
            );
        }
        Ok(Some(value))
    }
}
