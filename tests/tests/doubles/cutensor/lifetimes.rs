//! Teardown, failing constructors, graphs and raw handles.

use cuda_safe::cutensor::{
    Autotune, Block, BlockSparseTensorDescriptor, CacheMode, ComputeDescriptor, Handle,
    OperationDescriptor, Padding, Plan, PlanPreference, TensorDescriptor,
};
use cuda_safe::{DType, Error, Graph, Loans, Result};
use tensor_ops_tests::cutensor::{AnyPlan, Case, FUNCTIONS, Function};
use tensor_ops_tests::doubles;

use super::{Memory, assert_refused, open, product, tensor};

fn handles(journal: &[doubles::Record], action: &str) -> Vec<usize> {
    journal
        .iter()
        .filter(|record| record.action == action)
        .map(|record| record.handle)
        .collect()
}

#[test]
fn a_plan_owns_its_parts_and_destroys_them_in_reverse() {
    doubles::run(|| {
        let (stream, _) = open();
        doubles::take_journal();
        let plan = {
            let handle = Handle::new(stream.device()).unwrap();
            let tensors = [(); 3].map(|()| tensor(&handle, &[2, 2]));
            Plan::new(
                &product(tensors.each_ref()).unwrap(),
                PlanPreference::new(),
                0,
            )
            .unwrap()
        };
        let building = doubles::take_journal();
        assert!(handles(&building, "destroy").is_empty());
        drop(plan);
        let mut destroyed = handles(&doubles::take_journal(), "destroy");
        destroyed.reverse();
        assert_eq!(
            (destroyed.len(), destroyed),
            (7, handles(&building, "create"))
        );
    });
}

#[test]
fn a_plan_whose_wait_fails_is_leaked_with_its_parts() {
    doubles::Doubles::new().allow_leaks().run(|| {
        let (stream, handle) = open();
        let (mut memory, plan) = (
            Memory::new(&stream),
            Case::new(Function::Contraction).plan(&handle).unwrap(),
        );
        memory.run(&plan, &stream).unwrap();
        let before = doubles::live();
        doubles::failing("cuStreamSynchronize", 1, || drop((plan, handle)));
        assert_eq!(doubles::live(), before);
        assert!(stream.device().take_cleanup_error().is_some());
    });
}

#[test]
fn dropping_a_plan_waits_only_if_it_has_work() {
    doubles::run(|| {
        let (stream, handle) = open();
        let mut memory = Memory::new(&stream);
        for case in FUNCTIONS.map(Case::new) {
            assert_eq!(doubles::waits(|| drop(case.plan(&handle).unwrap())).host, 0);
            let plan = case.plan(&handle).unwrap();
            memory.run(&plan, &stream).unwrap();
            assert_eq!(doubles::waits(|| drop(plan)).host, 1);
        }
    });
}

/// Fails each call of `make` in turn. A failure inside cuTENSOR must come back under its name.
fn assert_unwinds<T>(make: impl FnMut() -> Result<T>) {
    for (call, error) in doubles::fail_each_call(make) {
        if call.starts_with("cutensor") {
            assert!(
                matches!(error, Some(Error::Cutensor { call: named, .. }) if named == call),
                "{call}: {error:?}"
            );
        }
    }
}

#[test]
fn a_failure_at_any_call_leaks_nothing_and_frees_nothing_twice() {
    doubles::run(|| {
        let (stream, handle) = open();
        let plain = PlanPreference::new();
        let tuned = plain
            .jit(true)
            .kernel_rank(1)
            .autotune(Autotune::Incremental { candidates: 2 });
        for function in FUNCTIONS {
            for preference in [plain.cache_mode(CacheMode::None), tuned] {
                assert_unwinds(|| {
                    Case {
                        preference,
                        ..Case::new(function)
                    }
                    .plan(&Handle::new(stream.device())?)
                });
            }
            let (plan, mut memory) = (
                Case::new(function).plan(&handle).unwrap(),
                Memory::new(&stream),
            );
            assert_unwinds(|| memory.run(&plan, &stream));
        }
        let (vector, padding) = (
            tensor(&handle, &[2]),
            Padding {
                before: &[1],
                after: &[1],
                value: 0.0.into(),
            },
        );
        let operand = vector.modes(&[0]);
        assert_unwinds(|| {
            OperationDescriptor::padded_permutation(
                operand,
                operand,
                padding,
                ComputeDescriptor::F64,
            )
        });
    });
}

#[test]
fn a_failing_destructor_is_reported_later_and_stops_no_other() {
    doubles::run(|| {
        let (stream, handle) = open();
        let plan = Case::new(Function::Contraction).plan(&handle).unwrap();
        doubles::failing("cutensorDestroyPlan", 1, || drop(plan));
        assert!(matches!(
            stream.device().take_cleanup_error(),
            Some(Error::Cutensor {
                call: "cutensorDestroyPlan",
                ..
            })
        ));
    });
}

#[test]
fn a_graph_keeps_its_plans_alive() {
    doubles::run(|| {
        let (stream, handle) = open();
        let dense = FUNCTIONS
            .into_iter()
            .filter(|function| *function != Function::BlockSparse);
        let plans: Vec<_> = dense
            .map(|function| Case::new(function).plan(&handle).unwrap())
            .collect();
        let mut memory = Memory::new(&stream);
        let mut graph = Graph::capture(stream.device(), |capture| {
            plans.iter().try_for_each(|plan| memory.run(plan, capture))
        })
        .unwrap();
        drop((plans, handle));
        assert_eq!((graph.node_count(), doubles::live()["plan"]), (6, 6));
        assert_refused(graph.launch(&stream, Loans::new()), "not lent");
        drop(memory);
        graph.launch(&stream, Loans::new()).unwrap();
    });
}

#[test]
fn what_a_graph_cannot_replay_is_refused() {
    doubles::run(|| {
        let (stream, handle) = open();
        let mut memory = Memory::new(&stream);
        let with = |preference| Case {
            preference,
            ..Case::new(Function::Contraction)
        };
        let mut capture = |plan: &dyn Fn() -> Result<AnyPlan>| {
            Graph::capture(stream.device(), |capture| memory.run(&plan()?, capture))
        };
        let (jit, tuning) = (
            PlanPreference::new().jit(true),
            PlanPreference::new().autotune(Autotune::Incremental { candidates: 2 }),
        );
        assert_refused(
            capture(&|| with(jit).plan(&handle)),
            "planning with JIT compilation cannot be captured",
        );
        assert_refused(
            capture(&|| with(tuning).plan(&handle)),
            "a plan that autotunes cannot be captured",
        );
        assert_refused(
            capture(&|| Case::new(Function::BlockSparse).plan(&handle)),
            "block-sparse contraction cannot be captured",
        );
        capture(&|| with(PlanPreference::new()).plan(&handle)).unwrap();
        let compiled = with(jit).plan(&handle).unwrap();
        Graph::capture(stream.device(), |capture| memory.run(&compiled, capture)).unwrap();
    });
}

#[test]
fn each_object_survives_a_round_trip_through_its_raw_handle() {
    doubles::run(|| {
        let (stream, handle) = open();
        let mut memory = Memory::new(&stream);
        let preference = PlanPreference::new();
        // SAFETY: each raw handle was given up just before, and is described as it was made.
        unsafe {
            let handle = Handle::from_raw(stream.device(), handle.into_raw().unwrap()).unwrap();
            let raw = tensor(&handle, &[2, 2]).into_raw().unwrap();
            assert_refused(
                TensorDescriptor::from_raw(&handle, raw, &[0], None, DType::F64, 8),
                "extent 0",
            );
            let square =
                TensorDescriptor::from_raw(&handle, raw, &[2, 2], None, DType::F64, 8).unwrap();
            assert_eq!(square.as_raw(), raw);

            let raw = product([&square; 3]).unwrap().into_raw().unwrap();
            let adopt = || OperationDescriptor::from_raw(raw, &[&square; 3]);
            doubles::failing("cutensorOperationDescriptorGetAttribute", 1, adopt)
                .0
                .unwrap_err();
            let operation = adopt().unwrap();

            let raw = Plan::new(&operation, preference, 1024)
                .unwrap()
                .into_raw()
                .unwrap();
            doubles::failing("cutensorPlanGetAttribute", 1, || {
                Plan::from_raw(raw, &operation)
            })
            .0
            .unwrap_err();
            let plan = AnyPlan::Contraction(Plan::from_raw(raw, &operation).unwrap());
            assert_eq!(plan.workspace_bytes(), 1024);
            memory.run(&plan, &stream).unwrap();
            assert!(
                operation.into_raw().is_err()
                    && square.into_raw().is_err()
                    && handle.clone().into_raw().is_err()
            );

            let (sections, blocks): (&[&[usize]], _) = (&[&[2]], [Block::at(&[0])]);
            let raw = BlockSparseTensorDescriptor::create(&handle, sections, &blocks, DType::F64)
                .unwrap()
                .into_raw()
                .unwrap();
            let sparse =
                BlockSparseTensorDescriptor::from_raw(&handle, raw, sections, &blocks, DType::F64)
                    .unwrap();
            let vector = sparse.modes(&[0]);
            let raw = OperationDescriptor::block_sparse_contraction(vector, vector, vector)
                .unwrap()
                .into_raw()
                .unwrap();
            let operation = OperationDescriptor::from_raw_block_sparse(raw, [&sparse; 3]).unwrap();
            memory
                .run(
                    &AnyPlan::BlockSparse(Plan::new(&operation, preference, 1024).unwrap()),
                    &stream,
                )
                .unwrap();
        }
    });
}
