//! Burn picks its way to a matrix product by the sizes. This gives each product one form.

use burn::tensor::DType;

use super::{Op, Step};

/// Burn multiplies [.., n, 1, k] by [.., 1, k, m] as [.., 1, n, k], and swaps the axes back. So a
/// matmul would be other operations wherever a size is 1.
pub(super) fn unswap_matmuls(steps: &mut [Step]) {
    for last in 2..steps.len() {
        let [.., before, product, after] = &steps[..=last] else {
            continue;
        };
        let Some(axis) = after.shape.len().checked_sub(3) else {
            continue;
        };
        let swap = Op::Transpose([axis, axis + 1]);
        if before.op == swap
            && after.op == swap
            && product.op == Op::Binary("matmul")
            && (product.inputs[0], after.inputs[0]) == (last - 2, last - 1)
            && before.shape[axis] == 1
            && steps[product.inputs[1]].shape[axis] == 1
        {
            steps[last].inputs = vec![before.inputs[0], product.inputs[1]];
            steps[last].op = Op::Binary("matmul");
        }
    }
}

/// Burn runs a linear layer either on its input's rows as one matrix, or on the input as it is with
/// axes added to the weight. Both become `Op::Linear`.
pub(super) fn gather_linears(steps: &mut [Step]) {
    let mut from_input = Vec::new();
    for index in 0..steps.len() {
        let step = &steps[index];
        from_input.push(
            matches!(step.op, Op::Input(_)) || step.inputs.iter().any(|&input| from_input[input]),
        );
        if let Some(inputs) = linear_inputs(steps, step, &from_input) {
            (steps[index].op, steps[index].inputs) = (Op::Linear, inputs);
        }
    }
}

fn linear_inputs(steps: &[Step], step: &Step, from_input: &[bool]) -> Option<Vec<usize>> {
    // The tensor of this rank that an operand is, or that it only adds leading axes to. An input
    // could look so by chance, wherever a size is 1.
    let parameter = |operand: usize, rank: usize| {
        let shape = &steps[operand].shape;
        let source = match steps[operand].op {
            Op::Reshape if shape.len() > rank => steps[operand].inputs[0],
            _ => operand,
        };
        let is_same = steps[source].shape.len() == rank && shape.ends_with(&steps[source].shape);
        (is_same && !from_input[source]).then_some(source)
    };
    let first = &steps[*step.inputs.first()?];
    match step.op {
        Op::Binary("matmul") if step.dtype == DType::F32 => {
            Some(vec![step.inputs[0], parameter(step.inputs[1], 2)?])
        }
        Op::Binary("add") if first.op == Op::Linear && first.inputs.len() == 2 => {
            let bias = parameter(step.inputs[1], 1)
                .filter(|&bias| first.shape.ends_with(&steps[bias].shape))?;
            Some([&first.inputs[..], &[bias]].concat())
        }
        Op::Reshape if first.op == Op::Linear && first.shape.len() == 2 && step.shape.len() > 2 => {
            let rows = &steps[first.inputs[0]];
            let x = *rows.inputs.first().filter(|_| rows.op == Op::Reshape)?;
            let restores = steps[x].shape.split_last()?.1 == step.shape.split_last()?.1
                && steps[x].shape.last() == rows.shape.last();
            restores.then(|| [&[x], &first.inputs[1..]].concat())
        }
        _ => None,
    }
}
