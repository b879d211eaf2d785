//! A value that a conversion or a sum would make infinite is an error that names its place.

use tensor_ops::{
    Complex32, Complex64, Device, Element, Error, SparseMatrix, Tensor, bf16, f16, mtx, npy,
};

use crate::fails;

fn read<T: Element>(text: &str) -> tensor_ops::Result<Vec<T>> {
    let file = mtx::read(format!("%%MatrixMarket matrix {text}").as_bytes())?;
    file.into_tensor(&Device::cpu())?.to_vec()
}

#[test]
fn numbers_in_text_must_fit_f64() {
    for number in ["1e400", "-1.8D+308", &"9".repeat(350), &"9".repeat(500)] {
        for text in [
            format!("coordinate real general\n1 1 1\n1 1 {number}\n"),
            format!("array integer general\n1 1\n{number}\n"),
            format!("array complex general\n1 1\n1 {number}\n"),
        ] {
            fails(read::<Complex64>(&text), "line 3: the");
            fails(read::<Complex64>(&text), "too large for f64");
        }
    }
    let long = format!("array integer general\n1 1\n{}\n", "9".repeat(50));
    fails(read::<f64>(&long), "no exact f64 value");
    assert_eq!(
        read::<f64>("array real general\n3 1\ninf\n-Infinity\n1.7976931348623157e308\n").unwrap(),
        [f64::INFINITY, f64::NEG_INFINITY, f64::MAX]
    );
}

#[test]
fn narrowing_names_the_element() {
    for text in [
        "coordinate real general\n2 2 2\n1 1 1\n2 1 1e39\n",
        "array real symmetric\n2 2\n1\n1e39\n1\n",
        "coordinate complex general\n2 2 2\n1 1 1 1\n2 1 inf 1e39\n",
    ] {
        fails(read::<Complex32>(text), "element [2, 1]: it holds 1e39");
    }
    let (cpu, mut file) = (Device::cpu(), Vec::new());
    let tensor = Tensor::from_slice(&cpu, [2, 3], &[0.0, 1e5, 0.0, 0.0, 0.0, 0.0]).unwrap();
    npy::write(&mut file, tensor).unwrap();
    let narrowed = |file: &[u8]| npy::read(file).unwrap().into_tensor::<f16>(&cpu);
    fails(narrowed(&file), "element [0, 1]: it holds 100000.0");
    let order = file.windows(5).position(|word| word == b"False").unwrap();
    file[order..][..5].copy_from_slice(b"True ");
    fails(narrowed(&file), "element [1, 0]");
}

fn sum_overflows<T: Element>(large: Complex64) {
    let (cpu, value) = (Device::cpu(), T::from_complex(large));
    for outcome in [
        SparseMatrix::from_triplets(&cpu, [2, 3], [(1, 2, value); 2]),
        SparseMatrix::from_csr(&cpu, [2, 3], &[0, 0, 2], &[2, 2], &[value; 2]),
        SparseMatrix::from_csc(&cpu, [2, 3], &[0, 0, 0, 2], &[1, 1], &[value; 2]),
    ] {
        assert!(
            matches!(
                outcome,
                Err(Error::SumOverflow {
                    row: 1,
                    column: 2,
                    ..
                })
            ),
            "{outcome:?}"
        );
    }
}

#[test]
fn repeated_entries_must_have_a_sum_that_fits() {
    sum_overflows::<f16>(60000.0.into());
    sum_overflows::<bf16>(3e38.into());
    sum_overflows::<f32>((-3e38).into());
    sum_overflows::<f64>(1e308.into());
    sum_overflows::<Complex32>(Complex64::new(f64::INFINITY, 3e38));
    sum_overflows::<Complex64>(Complex64::new(1.0, 1e308));
    let file = |last| format!("coordinate real general\n1 2 3\n1 2 6e4\n1 2 6e4\n1 2 {last}\n");
    fails(
        read::<f16>(&file("0")),
        "element [1, 2]: its entries have a sum",
    );
    assert_eq!(read::<f16>(&file("-6e4")).unwrap()[1].to_f64(), 6e4);
    assert_eq!(read::<f16>(&file("inf")).unwrap()[1], f16::INFINITY);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn long_doubles_are_not_changed_silently() {
    let (cpu, read) = (Device::cpu(), |file: &[u8]| {
        mtx::read_npz(std::io::Cursor::new(file))
    });
    let exact = read(include_bytes!("data/x86_exact.npz")).unwrap();
    assert_eq!(
        exact
            .into_tensor::<Complex64>(&cpu)
            .unwrap()
            .to_vec()
            .unwrap(),
        [1.0, 0.0, 2.0, 0.0, 0.0, 3.0, 0.0, 4.0].map(Complex64::from)
    );
    fails(
        read(include_bytes!("data/x86_third.npz")),
        "element [1, 3]: its long double has no exact",
    );

    // The last of the six elements becomes 2¹⁰²⁴.
    let mut file = include_bytes!("../command/data/x86_long_double.npy").to_vec();
    let last = file.len() - 16;
    file[last..].copy_from_slice(&((16383 + 1024) << 64 | 1_u128 << 63).to_le_bytes());
    let outcome = npy::read(&file[..]).unwrap().into_tensor::<f64>(&cpu);
    fails(
        outcome,
        "element [5]: it holds a long double that is too large",
    );
}
